# The settings that every data set has.
crop: null
tile: null
score_at: size
range: null
size: ${oc.select:suggested.dataset.size,null}
mean: ${oc.select:suggested.dataset.mean,[0.485,0.456,0.406]}
std: ${oc.select:suggested.dataset.std,[0.229,0.224,0.225]}
flip: false
shift: 0
rotate: 0
zoom: 0
zoom_probability: 1
scale: null
jitter: 0
held_out: 0.1
test_share: 0.2
split_seed: 0

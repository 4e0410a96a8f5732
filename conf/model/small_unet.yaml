_target_: uqrun.models.unet.UNet
width: ${oc.select:suggested.small_unet.width,32}
dropout: 0.1
batch_norm: true

_target_: uqrun.models.unet.UNet
width: 64
dropout: 0.1
batch_norm: true

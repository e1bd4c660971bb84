# Pascal VOC, with the published batch and epochs. The rate is ours: the published 0.0001 belongs
# to another network.
extends: resnet50
method: dldl
epochs: 50
batch_size: 20
data.image_size: 384
optim.lr: 0.01

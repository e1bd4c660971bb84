# DLDL for age (Gao et al., 2017), on a ResNet-50 in place of the paper's VGG. As on ChaLearn, it
# takes each row's own sigma, and 2 where there is none. For Morph add task.decoder=max.
extends: resnet50
method: dldl
epochs: 20
batch_size: 32
optim: {lr: 0.01, weight_decay: 0.0005}
task.axes: [[1, 85, 1]]
dldl.lr_falls_by: 100

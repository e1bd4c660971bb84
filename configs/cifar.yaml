# Training on CIFAR as the papers do. Other presets extend it.
epochs: 320
batch_size: 128
model: {name: preact32}
data: {image_size: 32, augment: shift, holdout: 0.1}
optim: {name: sgd}

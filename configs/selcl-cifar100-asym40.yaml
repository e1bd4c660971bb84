extends: selcl-cifar10
noise: {kind: cifar100, rate: 0.4}
selcl: {alpha: 0.25, beta: 0}

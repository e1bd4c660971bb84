extends: selcl-cifar10
selcl: {alpha: 0.75, beta: 0.35}

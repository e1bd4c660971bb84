# Pascal VOC 2007. For 2012, set task.recall_points=null.
extends: dldl-age
task: {axes: null, recall_points: 11}

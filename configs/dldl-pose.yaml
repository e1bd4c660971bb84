# Pointing'04, whose 93 poses become the bins. For AFLW add dldl.sigma=3 task.tolerance=15 and
# task.axes=[[-90,90,3],[-90,90,3]].
extends: dldl-age
task.axes: null
dldl.sigma: 15

export PYTHONPATH="$DROVER_REPORTS${PYTHONPATH:+:$PYTHONPATH}"
# A recipe that sets the variable anew would lose the hooks.
if grep -qs PYTHONPATH -- [Mm]akefile [Jj]ustfile package.json ./*.sh scripts/*; then
  shim python
  shim python3
fi

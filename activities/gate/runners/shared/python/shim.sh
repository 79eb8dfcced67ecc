case :$PYTHONPATH: in
  *":$drover_folder:"*) ;;
  *) export PYTHONPATH="$drover_folder${PYTHONPATH:+:$PYTHONPATH}" ;;
esac

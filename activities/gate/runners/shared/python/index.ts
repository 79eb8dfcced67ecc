import { captured, fileBeside, type Language } from "../runner.ts";
import { rewritePython } from "./control.ts";

const SHIM = fileBeside(import.meta.url, "shim.sh");

export const python: Language = {
  files: /\.py$/,
  hooks: {
    "sitecustomize.py": fileBeside(import.meta.url, "sitecustomize.py"),
    "python.env.sh": fileBeside(import.meta.url, "env.sh"),
    "python.shim.sh": SHIM,
    "python3.shim.sh": SHIM,
  },
  variable: { name: "PYTHONPATH", prefix: '"$DROVER_REPORTS":' },
  titlesIn: (source) => captured(source, /\bdef (\w+)/g),
  control: rewritePython,
};

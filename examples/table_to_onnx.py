"""Go from a raw table to a tuned classifier that onnxruntime serves. Needs the onnx extra.

Usage: python examples/table_to_onnx.py adult-train.csv.gz adult-test.csv.gz income

It writes model.mercer and model.onnx in the current folder.
"""

import argparse
import subprocess
import sys

import pandas as pd
from onnxruntime import InferenceSession

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
for name in ("train", "test", "target"):
    parser.add_argument(name)
options = parser.parse_args()

for words in (
    ["train", options.train, "--target", options.target, "--tune", "-o", "model.mercer"],
    ["predict", "model.mercer", options.test, "-o", "predictions.csv"],
    ["export", "model.mercer", "-o", "model.onnx"],
):
    subprocess.run([sys.executable, "-m", "mercer", *words], check=True)

# From here on mercer is not needed. The graph has an input for each column, and preprocesses it.
session = InferenceSession("model.onnx")
table = pd.read_csv(options.test, skipinitialspace=True, na_values="?")
feed = {
    column.name: table[column.name].fillna("").astype(str).to_numpy(object)
    if column.type == "tensor(string)"
    else table[column.name].to_numpy(float)
    for column in session.get_inputs()
}
labels = session.run(["predict"], feed)[0]
differ = labels != pd.read_csv("predictions.csv")["prediction"]
print(f"onnxruntime: accuracy {(labels == table[options.target]).mean():.4f} on {len(table)} rows")
print(f"Labels that differ from `mercer predict`: {differ.sum()}")

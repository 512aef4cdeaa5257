"""Tell spam from other text messages with a string kernel: no tokens, no vectoriser.

Usage: python examples/sms_strings.py sms.tsv.gz

The file is UCI's SMS Spam Collection, gzipped: on each line a label, a tab and a message.
"""

import argparse
import gzip
from pathlib import Path

from sklearn.model_selection import train_test_split

from mercer import SVC
from mercer.kernels import Normalized, Spectrum

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
beside = Path(__file__).resolve().parents[2] / "shared" / "data" / "sms.tsv.gz"
parser.add_argument("file", type=Path, nargs="?", default=beside)
if not (file := parser.parse_args().file).is_file():
    parser.error(f"{file} is not there: give the path of the SMS Spam Collection, gzipped.")

lines = gzip.decompress(file.read_bytes()).decode().rstrip("\n").split("\n")
# Some messages recur, and a held-out copy of a training row would flatter the score.
labels, texts = zip(*(line.split("\t", 1) for line in dict.fromkeys(lines)), strict=True)
train, test, y_train, y_test = train_test_split(texts, labels, stratify=labels, random_state=0)

model = SVC(kernel=Normalized(Spectrum(3)), C=10).fit(train, y_train)
print(f"Accuracy on {len(test)} held-out messages: {model.score(test, y_test):.4f}")
new = ["WINNER! Text CLAIM to 87121 for your free £500 prize", "Running late, see you at 8?"]
for text, label in zip(new, model.predict(new), strict=True):
    print(f"{label:>4}: {text}")

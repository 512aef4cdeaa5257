"""Train on scikit-learn's bundled digits, and print the accuracy and the certificate."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from mercer import SVC

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = SVC(C=10).fit(X_train, y_train)
print(f"Accuracy on {len(y_test)} held-out digits: {model.score(X_test, y_test):.4f}")
print(model.certificate_)

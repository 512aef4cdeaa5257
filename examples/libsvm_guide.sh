#!/bin/sh
# Replay the first example of LIBSVM's practical guide (Hsu, Chang and Lin), in the current folder.
# Usage: sh examples/libsvm_guide.sh svmguide1 svmguide1.t
set -eu
train=${1:?Give the training file and the test file.}
test=${2:?Give the test file too.}

echo "The raw data, at the defaults:"
mercer svm-train -q "$train" raw.model
mercer svm-predict "$test" raw.model raw.predictions

echo "Scaled to [-1, 1] by the training set's ranges:"
mercer svm-scale -l -1 -u 1 -s range "$train" >train.scaled
mercer svm-scale -r range "$test" >test.scaled
mercer svm-train -q train.scaled
mercer svm-predict test.scaled train.scaled.model scaled.predictions

echo "With the C and gamma that the guide's grid search finds:"
mercer svm-train -q -c 2 -g 2 -v 5 train.scaled
mercer svm-train -q -c 2 -g 2 train.scaled
mercer svm-predict test.scaled train.scaled.model tuned.predictions

echo "Scaling, search and fit in one command, in place of easy.py:"
mercer train "$train" --tune --holdout 0 -o tuned.mercer
mercer evaluate tuned.mercer "$test"

# /// script
# requires-python = "==3.13.*"
# dependencies = ["numpy<2.4", "tensorflow-cpu"]
# ///
"""Save Dynamic World's weights for `teachers.py`: `uv run THIS model/forward OUTPUT.npz`.

TensorFlow has no build for rsmap's Python, so this has an environment of its own.
"""

import sys

import numpy as np
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
np.savez(sys.argv[2], **{x.name.removesuffix(":0"): x.numpy() for x in model.variables})

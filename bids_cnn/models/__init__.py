"""Learners behind one interface, shared by both studies. Keras is loaded only when a network is asked for."""

import os

if os.environ.get("KERAS_BACKEND") != "jax":
    os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow leaves oneDNN off on older processors, where 3D convolutions are then about five times slower.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Otherwise the first worker takes all of a GPU's memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

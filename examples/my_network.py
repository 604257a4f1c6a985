"""A network of your own: bids-cnn BIDS_DIR OUTPUT_DIR group --model my_network.py:pooled"""

import keras
from keras import layers


def pooled(input_shape, outputs):
    """``input_shape`` is (x, y, z, maps). The last layer must be linear, with ``outputs`` units."""
    return keras.Sequential(
        [
            keras.Input(input_shape),
            layers.AveragePooling3D(2),
            layers.Conv3D(8, 3, strides=2),
            layers.BatchNormalization(),
            layers.ELU(),
            layers.Flatten(),
            layers.Dense(outputs, kernel_initializer="zeros"),
        ]
    )

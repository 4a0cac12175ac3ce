"""Put the model of a `starter` run into the package. Usage: python scripts/ship_starter.py RUN"""

import sys
from dataclasses import replace

from kbof_jax.weights.model_file import load_model, save_model
from kbof_jax.weights.model_info import BUILT_IN

# It scores higher on crops larger than those that it trained on; see docs/starter.md. No stored weight depends on this.
INPUT_SIZE = (280, 210)

if __name__ == "__main__":
    model = load_model(sys.argv[1])
    save_model(BUILT_IN["starter"], replace(model, info=replace(model.info, input_size=INPUT_SIZE)))

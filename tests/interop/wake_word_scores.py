"""Prints pymicro-wakeword's probabilities for some audio, as JSON.

    python wake_word_scores.py LIBRARY MODEL_CONFIG AUDIO...

The package loads its library globally, so each library needs a process of its own. AUDIO is raw
16-bit samples at 16 kHz.
"""

import json
import sys
from pathlib import Path

from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures

library, config, *recordings = sys.argv[1:]
detector = MicroWakeWord.from_config(config, libtensorflowlite_c_path=library)
scores = []
for recording in recordings:
    detector.reset()
    features = MicroWakeWordFeatures().process_streaming(Path(recording).read_bytes())
    scores.append([detector.process_streaming_prob(frame) for frame in features])
print(json.dumps(scores))

"""Photo decoding, face detection and feature extraction."""

import os

# ONNX Runtime and huggingface_hub send telemetry unless it is disabled before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

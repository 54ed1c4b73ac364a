"""An MVDR beamformer for a microphone array."""

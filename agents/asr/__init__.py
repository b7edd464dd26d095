"""Streaming speech recognition: converts audio frames to committed and tentative words.

Each track's audio passes through `reorder_buffer`, `segmenter` and `transcriber`, which
`track_processor` connects. `stage` schedules the model passes of all tracks.
"""

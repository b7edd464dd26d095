"""The subtitles stage, which merges originals, translations and amendments into one topic."""

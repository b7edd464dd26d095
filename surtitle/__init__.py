"""Self-hosted live captions and translated subtitles for meetings."""

"""The stage that labels disfluencies in aligned utterances."""

"""What `atari.py` is made of: one emulator per game, the rules of play, and the frames."""

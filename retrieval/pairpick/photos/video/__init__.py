"""From a video file to its sharp, well-spaced frames, with their GPS positions."""

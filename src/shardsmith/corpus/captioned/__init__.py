"""What the builders of captioned images and of videos share."""

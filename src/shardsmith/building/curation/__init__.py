"""The stages measure and select: which listed rows go on to be built, and in which split."""

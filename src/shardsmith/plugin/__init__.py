"""Lets stock `datasets.load_dataset` run builder scripts."""

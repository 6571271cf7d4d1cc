"""The implementation of `graphfeed.torch.capture_step`. This package imports torch."""

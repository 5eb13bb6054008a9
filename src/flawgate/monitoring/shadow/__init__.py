"""Shadow serving: a challenger inspects live frames beside the champion, and its results reach no client."""

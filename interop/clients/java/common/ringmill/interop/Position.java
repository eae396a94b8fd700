package ringmill.interop;

/** A place in a topic, as a produce response or an offset lookup reports it. */
record Position(int partition, long offset, long timestamp) { }

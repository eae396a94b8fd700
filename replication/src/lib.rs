//! Internal to Ringmill: the controller and its metadata log.

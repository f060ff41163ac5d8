package protocol

// MaxIDBytes bounds a subscription's id, which every delivery repeats.
const MaxIDBytes = 64

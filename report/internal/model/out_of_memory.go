package model

// OutOfMemory is the times that a card had no room for a request.
type OutOfMemory struct{}

package model

// Memory is what the job's allocators held on the cards.
type Memory struct{}

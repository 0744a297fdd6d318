package trace

import "time"

// CardUser is a process that uses cards.
type CardUser struct {
	// These are as in the "steps" table.
	PID       int32  `json:"pid"`
	Rank      *int32 `json:"rank"`
	WorldSize *int32 `json:"world_size"`
	Restart   *int32 `json:"restart"`
}

// FailedRequest is one that an allocator had no room for.
type FailedRequest struct {
	// Card and UUID are the card, as the process numbers it and as NVML names it.
	Card *int32  `json:"card"`
	UUID *string `json:"uuid"`
	// Phase is a step's phase, "eval", "startup", or "outside" between passes over the data.
	Phase string `json:"phase"`
	// Frames is the stack, from the outermost call, with only the innermost calls in each package or file.
	Frames Frames `json:"frames"`
	// RequestedBytes is its size.
	RequestedBytes *int64 `json:"requested_bytes"`
	// These are what live tensors held, what the allocator held, and its unused part that lay between live tensors.
	AllocatedBytes *int64 `json:"allocated_bytes"`
	ReservedBytes  *int64 `json:"reserved_bytes"`
	SplitBytes     *int64 `json:"split_bytes"`
	// These are the card's free memory, its size, and the most that the process allowed itself.
	FreeBytes  *int64 `json:"free_bytes"`
	TotalBytes *int64 `json:"total_bytes"`
	LimitBytes *int64 `json:"limit_bytes"`
	// These are what other processes held, by NVML, and the one that held most. They are nil if little was outside the
	// allocator.
	OthersBytes *int64 `json:"others_bytes"`
	OtherPID    *int32 `json:"other_pid"`
	// These are whether "expandable_segments" was seen to be on, and whether the job had turned gradients off.
	Expandable bool  `json:"expandable"`
	NoGrad     *bool `json:"no_grad"`
}

// OutOfMemory is a process's latest out-of-memory error.
type OutOfMemory struct {
	CardUser
	// Count is how many it has had. Streak is how many of those came after its last step.
	Count  int64 `json:"count"`
	Streak int64 `json:"streak"`
	// Time and Fatal are when it came, and whether it ended the process.
	Time  time.Time `json:"time"`
	Fatal bool      `json:"fatal"`
	// Step is the training step under way or else the one just taken, or nil before the first.
	Step *int64 `json:"step"`
	FailedRequest
	// EarlierBytes is the most that live tensors had held in earlier steps.
	EarlierBytes *int64 `json:"earlier_bytes"`
	// Rise is nil unless live tensors had been growing steadily.
	Rise *Rise `json:"rise"`
	// OtherRank is the rank of "other_pid", if it is one of this recorder's.
	OtherRank *int32 `json:"other_rank"`
}

// Rise is a steady growth of live tensors.
type Rise struct {
	// They grew by Bytes in Count of Unit, which is "step" or "batch".
	Bytes int64  `json:"bytes"`
	Count int64  `json:"count"`
	Unit  string `json:"unit"`
}

// Holder is a process on a card.
type Holder struct {
	// These are the process, and the most that it held there.
	PID       int32 `json:"pid"`
	PeakBytes int64 `json:"peak_bytes"`
}

// Values of CardContext.Origin.
const (
	FromLoad, FromFirstUse, FromDefault = "load", "first_use", "default"
)

// CardContext is a process's CUDA context on one card.
type CardContext struct {
	CardUser
	// Card and UUID are the card, as the process numbers it and as NVML names it.
	Card int32   `json:"card"`
	UUID *string `json:"uuid"`
	// Works is whether the process's steps have been seen to use the card.
	Works bool `json:"works"`
	// ReservedBytes is what its allocator held there. HeldBytes is NVML's figure, which includes the context.
	ReservedBytes int64  `json:"reserved_bytes"`
	HeldBytes     *int64 `json:"held_bytes"`
	// Origin is "load" if "torch.load" put tensors there, "first_use" if it was the current card when CUDA was first
	// used, "default" if it still is, or empty. Frames is where the first two happened.
	Origin string `json:"origin"`
	Frames Frames `json:"frames"`
}

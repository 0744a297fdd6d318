package bpf

import "github.com/samber/lo"

// Role is what a probe does when it is hit.
type Role uint8

const (
	// RangeOpen opens the range whose std::string name is at HandleArg, and
	// RangeClose closes the thread's innermost one.
	RangeOpen  = Role(probesRoleROLE_RANGE_OPEN)
	RangeClose = Role(probesRoleROLE_RANGE_CLOSE)
	// FrameOpen starts an Activity. It lasts until a FrameClose for that Activity
	// in the same function, or any FrameUnwind that is hit with the stack no deeper.
	FrameOpen   = Role(probesRoleROLE_FRAME_OPEN)
	FrameClose  = Role(probesRoleROLE_FRAME_CLOSE)
	FrameUnwind = Role(probesRoleROLE_FRAME_UNWIND)
	// SaveStart is when the next Checkpoint frame of its thread counts from.
	SaveStart = Role(probesRoleROLE_SAVE_START)
	// StepOnly is for a site that does nothing but end a step.
	StepOnly = Role(probesRoleROLE_STEP)
	// Tripwire wakes the recorder.
	Tripwire = Role(probesRoleROLE_TRIPWIRE)
	// Restart times the single step at a Call's entry, and the Call from here on.
	// The function has moved the stack pointer by StackUsed in between.
	Restart = Role(probesRoleROLE_RESTART)

	// Call is timed with a return probe, as are all the roles after it. None
	// may be put on a function that a C++ exception can cross.
	Call = Role(probesRoleROLE_CALL)
	// Wait blocks on the device. WaitIfSlow does if it takes 100 µs or more.
	Wait        = Role(probesRoleROLE_WAIT)
	WaitIfSlow  = Role(probesRoleROLE_WAIT_IF_SLOW)
	GraphLaunch = Role(probesRoleROLE_GRAPH_LAUNCH)
	// Alloc stores a new handle where HandleArg points; Free takes it by value.
	Alloc        = Role(probesRoleROLE_ALLOC)
	Free         = Role(probesRoleROLE_FREE)
	CaptureBegin = Role(probesRoleROLE_CAPTURE_BEGIN)
	CaptureEnd   = Role(probesRoleROLE_CAPTURE_END)
	// CommInit stores a communicator where HandleArg points. SizeArg is the
	// number of its ranks and TypeArg the caller's.
	CommInit = Role(probesRoleROLE_COMM_INIT)
	// Create is an Alloc unless its third argument places the memory on the host, as NCCL's does.
	Create = Role(probesRoleROLE_CREATE)
)

// Activity is what a thread is doing.
type Activity uint8

// The activities that records name.
const (
	Fetch          = Activity(probesActivityACTIVITY_FETCH)
	Optimizer      = Activity(probesActivityACTIVITY_OPTIMIZER)
	ZeroGrad       = Activity(probesActivityACTIVITY_ZERO_GRAD)
	Forward        = Activity(probesActivityACTIVITY_FORWARD)
	Backward       = Activity(probesActivityACTIVITY_BACKWARD)
	GradientWait   = Activity(probesActivityACTIVITY_GRADIENT_WAIT)
	CollectiveWait = Activity(probesActivityACTIVITY_COLLECTIVE_WAIT)
	GPUWait        = Activity(probesActivityACTIVITY_GPU_WAIT)
	GraphReplay    = Activity(probesActivityACTIVITY_GRAPH_LAUNCH)
	Checkpoint     = Activity(probesActivityACTIVITY_CHECKPOINT)
	Step           = Activity(probesActivityACTIVITY_STEP)
	// Named is any other range. The record that begins it has its Name.
	Named = Activity(probesActivityACTIVITY_NAMED)
)

// Site is one instruction of a file, and what a probe there does.
type Site struct {
	Offset uint64
	// Stepped says that the kernel cannot emulate the instruction, which makes a hit cost more.
	Stepped  bool
	Role     Role
	Activity Activity
	// Function, below 64, is the caller's number for the function. Those numbered
	// 0 are charged for and not counted.
	Function  uint8
	Samplable bool
	// EndsStep makes a hit End a Step, beside what its Role does.
	EndsStep bool
	// Positions of arguments, from 1. With a TypeArg, the size is a count of
	// that NCCL type and the handle is a communicator.
	SizeArg, TypeArg, HandleArg uint8
	StackUsed                   uint16
}

// maxFunctions is MAX_FUNCTIONS in the probes, which have a bit of a word for each.
const maxFunctions = len(probesProcess{}.Spent)

func (s Site) opens() bool { return s.Role == RangeOpen || s.Role == FrameOpen || s.Role == SaveStart }

func flag(set bool) uint8 { return lo.Ternary[uint8](set, 1, 0) }

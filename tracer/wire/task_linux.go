package wire

import "context"

// Task is a function from Q to A that runs in a helper. Each call has a socket of its own,
// so calls run side by side, and giving one up disturbs no other.
type Task[Q, A any] struct{ name string }

// tasks is filled as the program starts. A helper is the same program, so it has them all.
var tasks = map[string]func(call *Conn){}

// NewTask is for a package's variable.
func NewTask[Q, A any](name string, do func(Q) A) Task[Q, A] {
	return NewStream(name, func(request Q, send func(A) error) { _ = send(do(request)) })
}

// NewStream is NewTask for a function that gives several answers. send fails once the caller has given up.
func NewStream[Q, A any](name string, do func(request Q, send func(A) error)) Task[Q, A] {
	tasks[name] = func(call *Conn) {
		var request Q
		if call.Receive(&request) == nil {
			do(request, func(answer A) error { return call.Send(answer) })
		}
	}
	return Task[Q, A]{name}
}

// Serve runs tasks until the line closes. It returns even if one is stuck, and the process must then exit.
func Serve(conn *Conn) {
	for {
		var name string
		sockets, err := conn.ReceiveFiles(&name)
		if err != nil {
			return
		}
		for _, socket := range sockets {
			go func() {
				if call, err := Open(socket); err == nil {
					defer call.Close()
					tasks[name](call)
				}
			}()
		}
	}
}

// Call gives the task's answer, or else the zero value.
func (t Task[Q, A]) Call(ctx context.Context, helper *Client, request Q) (answer A, _ error) {
	err := t.Stream(ctx, helper, request, func(first A) bool {
		answer = first
		return false
	})
	return answer, err
}

// Stream hands each answer to visit, for as long as that expects more.
func (t Task[Q, A]) Stream(ctx context.Context, helper *Client, request Q, visit func(A) (more bool)) error {
	call, theirs, err := Pair()
	if err != nil {
		return err
	}
	defer call.Close()
	defer CloseFiles(theirs)
	defer context.AfterFunc(ctx, call.Close)()
	return helper.Use(ctx, func(conn *Conn) error {
		if err := conn.Send(t.name, theirs); err != nil {
			return err
		}
		CloseFiles(theirs) // Or the helper's end would never show.
		if err := call.Send(request); err != nil {
			return err
		}
		for {
			var answer A
			if err := call.Receive(&answer); err != nil || !visit(answer) {
				return err
			}
		}
	})
}

// Package watch shows a run in the terminal while it is recorded. docs/live.md describes it.
package watch

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/term"

	"github.com/gpuprof/gpuprof/report/internal/follow"
)

const framesASecond = 15

// Run shows the newest run in or just below dir, until the user quits or ctx ends. If out is no
// terminal, it prints plain lines instead, until the run ends too.
func Run(ctx context.Context, dir string, out io.Writer) error {
	follower, err := (&follow.Listing{Roots: []string{dir}}).Newest()
	if err != nil {
		return err
	}
	if file, ok := out.(*os.File); !ok || !term.IsTerminal(file.Fd()) || os.Getenv("TERM") == "dumb" {
		return printLines(ctx, follower, out)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	resets := make(chan bool, 8)
	program := tea.NewProgram(&viewer{screen{View: follower.Poll(), colour: os.Getenv("NO_COLOR") == ""}, resets},
		tea.WithOutput(out), tea.WithFPS(framesASecond), tea.WithoutSignalHandler())
	// Reading has a goroutine of its own, so that keys work while a file system stalls.
	go func() {
		for ctx.Err() == nil {
			select {
			case on := <-resets:
				follower.ResetWindow(on)
			case <-time.After(follow.Every):
			case <-ctx.Done():
			}
			program.Send(follower.Poll())
		}
	}()
	context.AfterFunc(ctx, program.Quit)
	if _, err = program.Run(); errors.Is(err, tea.ErrInterrupted) {
		return nil
	}
	return err
}

type viewer struct {
	screen screen
	resets chan<- bool
}

func (m *viewer) Init() tea.Cmd { return nil }

func (m *viewer) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch message := message.(type) {
	case *follow.View:
		m.screen.View = message
	case tea.WindowSizeMsg:
		m.screen.width, m.screen.height = message.Width, message.Height
	case tea.KeyPressMsg:
		return m, m.press(message.String())
	}
	return m, nil
}

func (m *viewer) press(key string) tea.Cmd {
	const page = 8
	ranks := len(m.screen.Ranks)
	switch key {
	case "q", "esc", "ctrl+c":
		return tea.Quit
	case "ctrl+z":
		return tea.Suspend
	case "r", "a":
		select {
		case m.resets <- key == "r":
		default:
		}
	}
	move := map[string]int{
		"down": 1, "j": 1, "right": 1, "tab": 1, "up": -1, "k": -1, "left": -1, "shift+tab": -1, "pgdown": page, "pgup": -page, "end": ranks, "home": -ranks,
	}[key]
	m.screen.chosen = max(min(m.screen.chosen+move, ranks-1), 0)
	return nil
}

func (m *viewer) View() tea.View {
	view := tea.NewView(m.screen.draw())
	view.AltScreen = true
	return view
}

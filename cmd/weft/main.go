// Weft checks a host, measures its links, starts jobs and looks inside running ones.
//
// Read main.go first. Each subcommand has a file of its name, which parses the flags and prints.
// The measuring of `weft bench` is in internal/measure, and the reasoning of `weft inspect` in
// internal/hang.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/base/plain"
)

// version is set by the Makefile.
var version string

// exitStatus ends the command with that status. What went wrong has been said.
type exitStatus int

const (
	statusFailed exitStatus = 1
	statusUsage  exitStatus = 2
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake in the command line that only the command itself can see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() { os.Exit(int(execute(os.Args[1:]))) }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "weft",
		Short: "Check, measure and inspect weft, an NCCL network plugin and Go library over libfabric",
		Long: `Check, measure and inspect weft, an NCCL network plugin and Go library over libfabric.

The exit status is 0 for success, 1 for a failure and 2 for a wrong command line.`,
		Example: `  weft doctor          # can weft run here, and will NCCL find it?
  weft bench           # latency and bandwidth between two local processes
  weft inspect --all   # what is each rank on this host waiting for?`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newBenchCommand(),
		newDevicesCommand(),
		newDoctorCommand(),
		newEnvCommand(),
		newInspectCommand(),
		newLoadCommand(),
		newRunCommand(),
	)
	refuseUnknownTopics(root)
	return root
}

// refuseUnknownTopics corrects cobra's own commands, which would print help and succeed.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  weft help bench allreduce"
			cmd.Args = func(_ *cobra.Command, topic []string) error {
				if _, rest, err := root.Find(topic); err != nil || len(rest) > 0 {
					return fmt.Errorf("there is no command %q", strings.Join(topic, " "))
				}
				return nil
			}
		case "completion":
			cmd.Example = "  source <(weft completion bash)"
			cmd.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, fish, powershell or zsh") }
		}
	}
}

// execute runs a command line. The first signal cancels the command's context, and a second kills.
func execute(args []string) exitStatus {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	// Whatever fails before this hook is a mistake in the command line.
	understood := false
	root := newRootCommand()
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		understood = err == nil
		// The doctor has findings for these warnings.
		if files := loadNCCLFiles(); cmd.Name() != "doctor" {
			warn(files.warnings)
		}
		return err
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, said := errors.AsType[exitStatus](err); said {
		return status
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	for i, line := range strings.Split(strings.TrimSpace(err.Error()), "\n") {
		if i == 0 {
			line = cmd.CommandPath() + ": " + strings.TrimPrefix(line, "weft: ")
		}
		fmt.Fprintln(os.Stderr, plain.Text(strings.ReplaceAll(line, "\t", "  ")))
	}
	if _, misused := errors.AsType[usageError](err); misused || !understood {
		fmt.Fprintf(os.Stderr, "Try '%s --help'.\n", cmd.CommandPath())
		return statusUsage
	}
	return statusFailed
}

// buildVersion falls back on the module's version, which `go install` records.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return version
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/hang"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/monitor/inspect"
)

type inspectFlags struct {
	all, verbose bool
	atLeast      time.Duration
	json         *bool
}

func newInspectCommand() *cobra.Command {
	var f inspectFlags
	cmd := &cobra.Command{
		Use:   "inspect [PID | FILE...]",
		Short: "Show what running processes are waiting for",
		Long: `Show a running process's devices, domains, rails, peers and connections, with the
oldest request of each and what it waits for, and the Join or collective that a Go
program is in. Without a PID, it takes the only process that runs weft. You see
your own processes; root sees all.

With --all it sums up every rank on this host, and given files of its --json
output from several hosts ("-" is standard input), the whole job. It then says
which rank the others are waiting for.

The exit status is 1 if no process was found or one did not answer.`,
		Example: `  weft inspect 41872
  weft inspect --all
  srun --jobid 1234 --overlap -N 16 --ntasks-per-node 1 -o %N.json weft inspect --all --json
  weft inspect *.json`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args) },
	}
	cmd.Flags().BoolVar(&f.all, "all", false, "cover every process on this host")
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "show every tree, with idle connections and recent events")
	cmd.Flags().DurationVar(&f.atLeast, "older-than", time.Second, "how long a wait must have lasted to count as a holdup")
	f.json = jsonFlag(cmd)
	return cmd
}

func (f inspectFlags) run(cmd *cobra.Command, args []string) (err error) {
	var processes []inspect.Process
	pid, notPID := strconv.Atoi(strings.Join(args, " "))
	switch {
	case f.all && len(args) > 0:
		return usagef("--all takes no PID or file")
	case notPID == nil && pid <= 0:
		return usagef("%d is not a process", pid)
	case notPID != nil && len(args) > 0:
		processes, err = readReports(args)
	default:
		processes, err = f.gather(cmd.Context(), pid)
	}
	// A host without ranks still adds a report, so that the job's can be read together.
	if forMerging := f.all && *f.json; len(processes) == 0 && !forMerging {
		return err
	}
	report := hang.Report{Processes: hang.Distinct(processes)}
	report.Holdups = hang.FindHoldups(report.Processes, f.atLeast)
	var printErr error
	if *f.json {
		printErr = printJSON(cmd.OutOrStdout(), report)
	} else {
		printErr = f.print(cmd.OutOrStdout(), report)
	}
	return errors.Join(err, printErr)
}

// gather returns processes together with an error if some did not answer.
func (f inspectFlags) gather(ctx context.Context, pid int) ([]inspect.Process, error) {
	settings, _, _ := config.Load() // only the folder is needed, so errors in other settings are ignored
	if settings.InspectDir == "" {
		return nil, errors.New("WEFT_INSPECT_DIR is off")
	}
	processes, err := inspect.Gather(ctx, settings.InspectDir, pid)
	switch {
	case len(processes) == 0:
		missing := "no process runs weft"
		if pid != 0 {
			missing = fmt.Sprintf("process %d does not run weft", pid)
		}
		return nil, errors.Join(fmt.Errorf("%s, as far as this user can see in %s; use the job's user and WEFT_INSPECT_DIR, "+
			"and check with NCCL_DEBUG=INFO that NCCL chose weft", missing, settings.InspectDir), err)
	case len(processes) > 1 && pid == 0 && !f.all:
		var names []string
		for _, p := range processes {
			names = append(names, p.String())
		}
		return nil, usagef("several processes run weft; give a PID or --all:\n%s", strings.Join(names, "\n"))
	}
	if i := slices.IndexFunc(processes, func(p inspect.Process) bool { return p.Error != "" }); i >= 0 && err == nil {
		err = fmt.Errorf("%s: %s", processes[i], processes[i].Error)
	}
	return processes, err
}

func readReports(files []string) (processes []inspect.Process, err error) {
	for _, file := range files {
		var data []byte
		if file == "-" {
			data, err = io.ReadAll(os.Stdin)
		} else {
			data, err = os.ReadFile(file)
		}
		if err != nil {
			return nil, err
		}
		more, err := hang.Parse(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		processes = append(processes, more...)
	}
	if len(processes) == 0 {
		return nil, errors.New("the reports hold no process")
	}
	return processes, nil
}

package jobs

import (
	"errors"
	"io"
	"time"

	"github.com/parquet-go/parquet-go"
)

// A search reads a few columns of very many rows. The library's own way, row by row, takes four times as long.

type setters[T any] map[string]func(*T, parquet.Value)

func text(v parquet.Value) *string { return new(string(v.ByteArray())) }

var identityColumns = setters[Identity]{
	"job_id":      func(r *Identity, v parquet.Value) { r.JobID = string(v.ByteArray()) },
	"array_id":    func(r *Identity, v parquet.Value) { r.ArrayID = text(v) },
	"array_index": func(r *Identity, v parquet.Value) { r.ArrayIndex = text(v) },
}

var usageColumns = setters[Health]{
	"job_id":           func(r *Health, v parquet.Value) { r.JobID = string(v.ByteArray()) },
	"cluster":          func(r *Health, v parquet.Value) { r.Cluster = text(v) },
	"node":             func(r *Health, v parquet.Value) { r.Node = string(v.ByteArray()) },
	"name":             func(r *Health, v parquet.Value) { r.Name = text(v) },
	"user":             func(r *Health, v parquet.Value) { r.User = text(v) },
	"account":          func(r *Health, v parquet.Value) { r.Account = text(v) },
	"partition":        func(r *Health, v parquet.Value) { r.Partition = text(v) },
	"started_at":       func(r *Health, v parquet.Value) { r.Start = time.UnixMicro(v.Int64()) },
	"ended_at":         func(r *Health, v parquet.Value) { r.End = time.UnixMicro(v.Int64()) },
	"state":            func(r *Health, v parquet.Value) { r.State = text(v) },
	"steps":            func(r *Health, v parquet.Value) { r.Steps = new(v.Int64()) },
	"gpu_hours":        func(r *Health, v parquet.Value) { r.GPUHours = new(v.Double()) },
	"busy_pct":         func(r *Health, v parquet.Value) { r.BusyPct = new(v.Double()) },
	"sm_active_pct":    func(r *Health, v parquet.Value) { r.SMActivePct = new(v.Double()) },
	"wasted_gpu_hours": func(r *Health, v parquet.Value) { r.WastedGPUHours = new(v.Double()) },
	"wasted_at_least":  func(r *Health, v parquet.Value) { r.WastedAtLeast = v.Boolean() },
	"report_nodes":     func(r *Health, v parquet.Value) { r.ReportNodes = v.Int32() },
	"finding":          func(r *Health, v parquet.Value) { r.Finding = text(v) },
}

// read takes a group's rows column by column.
func (columns setters[T]) read(group parquet.RowGroup) ([]T, error) {
	if err := checkSize(group); err != nil {
		return nil, err
	}
	rows, values := make([]T, group.NumRows()), make([]parquet.Value, min(group.NumRows(), groupRows))
	for name, set := range columns {
		leaf, isThere := group.Schema().Lookup(name)
		if !isThere {
			return nil, errors.New("it has no column " + name)
		}
		reader := parquet.NewColumnChunkValueReader(group.ColumnChunks()[leaf.ColumnIndex])
		for done := 0; done < len(rows); {
			n, err := reader.ReadValues(values[:min(len(values), len(rows)-done)])
			for i, value := range values[:n] {
				if !value.IsNull() {
					set(&rows[done+i], value)
				}
			}
			if done += n; done < len(rows) && (err != nil || n == 0) {
				return nil, errors.Join(io.ErrUnexpectedEOF, err, reader.Close())
			}
		}
		_ = reader.Close()
	}
	return rows, nil
}

package table

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"pgregory.net/rapid"
)

type Inner struct {
	Name string `parquet:"name,dict"`
}

type row struct {
	Flag *bool `parquet:"flag"`
	Inner
	Time  time.Time `parquet:"time,timestamp(microsecond)"`
	Small *int32    `parquet:"small,dict"`
	Large int64     `parquet:"large"`
	Real  *float64  `parquet:"real"`
	Text  *string   `parquet:"text"`
	List  []int64   `parquet:"list,list"`
}

var anyRow = rapid.Custom(func(t *rapid.T) row {
	return row{
		rapid.Ptr(rapid.Bool(), true).Draw(t, "flag"), Inner{rapid.String().Draw(t, "name")}, time.UnixMicro(rapid.Int64Range(0, 1<<52).Draw(t, "time")).UTC(),
		rapid.Ptr(rapid.Int32(), true).Draw(t, "small"), rapid.Int64().Draw(t, "large"), rapid.Ptr(rapid.Float64(), true).Draw(t, "real"),
		rapid.Ptr(rapid.String(), true).Draw(t, "text"), append([]int64{}, rapid.SliceOfN(rapid.Int64(), 0, 5).Draw(t, "list")...),
	}
})

func roundTrip[T, As any](t interface{ Fatal(...any) }, rows []T, options ...parquet.WriterOption) (got []As, _ error) {
	var data bytes.Buffer
	if err := parquet.Write(&data, rows, options...); err != nil {
		t.Fatal(err)
	}
	file, err := parquet.OpenFile(bytes.NewReader(data.Bytes()), int64(data.Len()))
	if err != nil {
		t.Fatal(err)
	}
	err = Read[As](file, file.RowGroups(), func(batch []As) { got = append(got, batch...) })
	return got, err
}

// Long stretches of one row make pages of nothing but nulls, and cross the edges of batches.
func TestRowsComeBackAsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var rows []row
		for _, r := range rapid.SliceOfN(anyRow, 0, 8).Draw(t, "rows") {
			for range rapid.SampledFrom([]int{1, 2, 255, 700}).Draw(t, "repeats") {
				rows = append(rows, r)
			}
		}
		got, err := roundTrip[row, row](t, rows,
			parquet.PageBufferSize(rapid.IntRange(64, 1<<16).Draw(t, "page")), parquet.MaxRowsPerRowGroup(rapid.Int64Range(100, 5000).Draw(t, "group")))
		if err != nil || !reflect.DeepEqual(got, rows) {
			t.Fatalf("%v: %d rows came back from %d, or other ones", err, len(got), len(rows))
		}
	})
}

func TestAColumnOfAnotherTypeIsRefused(t *testing.T) {
	type micros struct {
		Time time.Time `parquet:"time,timestamp(microsecond)"`
	}
	type nanos struct {
		Time time.Time `parquet:"time,timestamp(nanosecond)"`
	}
	type floats struct {
		Time float64 `parquet:"time"`
	}
	_, otherUnit := roundTrip[nanos, micros](t, make([]nanos, 1))
	_, otherKind := roundTrip[floats, micros](t, make([]floats, 1))
	if otherUnit == nil || otherKind == nil {
		t.Errorf("got %v and %v", otherUnit, otherKind)
	}
}

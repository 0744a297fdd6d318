package table

import (
	"errors"
	"io"
	"reflect"
	"time"
	"unsafe"

	"github.com/parquet-go/parquet-go"
)

var errShort = errors.New("a column has fewer values than the file has rows")

// cells is one field of each struct of a batch.
type cells struct {
	first  unsafe.Pointer
	stride uintptr
	count  int
}

func cell[V any](c cells, i int) *V { return (*V)(unsafe.Add(c.first, uintptr(i)*c.stride)) }

type filler func(*reader, cells) error

// fillerFor takes a field that is a value, a pointer to one, or a list of them.
func fillerFor(field reflect.Type) filler {
	shape := field.Kind()
	if shape == reflect.Pointer || shape == reflect.Slice {
		field = field.Elem()
	}
	switch field {
	case reflect.TypeFor[bool]():
		return fillerOf(shape, func(v *parquet.Value) bool { return v.Boolean() })
	case reflect.TypeFor[int32]():
		return fillerOf(shape, func(v *parquet.Value) int32 { return v.Int32() })
	case reflect.TypeFor[int64]():
		return fillerOf(shape, func(v *parquet.Value) int64 { return v.Int64() })
	case reflect.TypeFor[float64]():
		return fillerOf(shape, func(v *parquet.Value) float64 { return v.Double() })
	case reflect.TypeFor[time.Time]():
		return fillerOf(shape, func(v *parquet.Value) time.Time { return time.UnixMicro(v.Int64()).UTC() })
	case reflect.TypeFor[string]():
		return fillerOf(shape, sharedStrings(shape == reflect.Slice))
	}
	panic("no column can be read into a " + field.String())
}

func fillerOf[V any](shape reflect.Kind, convert func(*parquet.Value) V) filler {
	if shape == reflect.Slice {
		return lists(convert)
	}
	return flat(shape == reflect.Pointer, convert)
}

func flat[V any](optional bool, convert func(*parquet.Value) V) filler {
	return func(r *reader, c cells) error {
		// The pointers of a batch share one allocation.
		var pointees []V
		for i := 0; i < c.count; {
			if err := r.load(); err != nil {
				return short(err)
			}
			skipped, values := int(min(r.nulls, int64(c.count-i))), r.values[:min(len(r.values), c.count-i)]
			if optional && pointees == nil && len(values) > 0 {
				pointees = make([]V, c.count)
			}
			for n := range values {
				switch v := &values[n]; {
				case v.IsNull():
				case optional:
					pointees[i+n] = convert(v)
					*cell[*V](c, i+n) = &pointees[i+n]
				default:
					*cell[V](c, i+n) = convert(v)
				}
			}
			r.nulls, r.values, i = r.nulls-int64(skipped), r.values[len(values):], i+skipped+len(values)
		}
		return nil
	}
}

// sharedStrings makes a string once for as long as it repeats, as most do. A list's come round, so all are remembered.
func sharedStrings(inList bool) func(*parquet.Value) string {
	last, known := "", map[string]string{}
	return func(v *parquet.Value) string {
		if text := v.ByteArray(); string(text) != last {
			if last = known[string(text)]; last == "" {
				last = string(text)
				if inList {
					known[last] = last
				}
			}
		}
		return last
	}
}

func lists[V any](convert func(*parquet.Value) V) filler {
	return func(r *reader, c cells) error {
		items := make([]V, 0, c.count)
		for i := range c.count {
			if err := r.load(); err != nil {
				return short(err)
			}
			first := len(items)
			if r.nulls > 0 {
				r.nulls--
			} else {
				// A value with a repetition level of 0 begins the next row's list.
				for more := true; more; more = len(r.values) > 0 && r.values[0].RepetitionLevel() > 0 {
					if !r.values[0].IsNull() {
						items = append(items, convert(&r.values[0]))
					}
					r.values = r.values[1:]
					if err := r.load(); err != nil && !errors.Is(err, io.EOF) {
						return err
					}
				}
			}
			*cell[[]V](c, i) = items[first:len(items):len(items)]
		}
		return nil
	}
}

func short(err error) error {
	if errors.Is(err, io.EOF) {
		return errShort
	}
	return err
}

// Package snapshot copies an accumulator, unexported fields and all, to another process.
// gob and its like see only exported fields, and lose a pointer to zero.
//
// A snapshot is a cache and no part of the format: any other build refuses it.
package snapshot

import (
	"bytes"
	"encoding"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"math"
	"math/bits"
	"reflect"
	"sync"
)

var (
	checksums = crc64.MakeTable(crc64.ECMA)
	errOther  = errors.New("the snapshot is damaged, or from another build")
)

type selfCoding interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// Append adds to data a copy of what value points to. Fields tagged `snapshot:"-"` are left out.
func Append(data []byte, value any) []byte {
	c := codec{data: data}
	c.walk(reflect.ValueOf(value).Elem())
	return binary.LittleEndian.AppendUint64(c.data, checksum(value, c.data[len(data):]))
}

// Decode fills the zero value that value points to.
func Decode(data []byte, value any) (err error) {
	end := len(data) - 8
	if end < 0 || binary.LittleEndian.Uint64(data[end:]) != checksum(value, data[:end]) {
		return errOther
	}
	c := codec{data: data[:end], decoding: true, room: leastRoom + roomPerByte*end}
	if c.walk(reflect.ValueOf(value).Elem()); c.failed {
		return errOther
	}
	return nil
}

// shapes and plans remember what reflection found out about a type.
var shapes, plans sync.Map

func remembered[T any](in *sync.Map, t reflect.Type, find func() T) T {
	known, ok := in.Load(t)
	if !ok {
		known, _ = in.LoadOrStore(t, find())
	}
	return known.(T)
}

var build = sync.OnceValue(buildID)

// checksum covers the build and the shape of the types too.
func checksum(value any, data []byte) uint64 {
	t := reflect.TypeOf(value)
	return crc64.Update(remembered(&shapes, t, func() uint64 {
		shape := bytes.NewBufferString(build())
		describe(shape, t)
		return crc64.Checksum(shape.Bytes(), checksums)
	}), checksums, data)
}

// plan says how to code a struct: by its own methods, or as these fields.
type plan struct {
	own    bool
	fields []int
}

func planOf(t reflect.Type) plan {
	return remembered(&plans, t, func() (p plan) {
		for i := range t.NumField() {
			if t.Field(i).Tag.Get("snapshot") != "-" {
				p.fields = append(p.fields, i)
			}
		}
		return plan{reflect.PointerTo(t).Implements(reflect.TypeFor[selfCoding]()), p.fields}
	})
}

func describe(out io.Writer, t reflect.Type) {
	_, _ = fmt.Fprint(out, t, t.Kind(), ";")
	switch kind := t.Kind(); {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[selfCoding]()):
	case kind == reflect.Struct:
		for field := range t.Fields() {
			_, _ = fmt.Fprint(out, field.Name, field.Tag)
			describe(out, field.Type)
		}
	case kind == reflect.Map:
		describe(out, t.Key())
		describe(out, t.Elem())
	case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array:
		describe(out, t.Elem())
	}
}

// codec goes either way, so that the two cannot drift apart.
type codec struct {
	data             []byte
	decoding, failed bool
	// room is how many more bytes decoding may allocate.
	room int
}

// A byte of a snapshot stands for a word at most, or for a nil slice. Maps and fields that are left out add to that.
const leastRoom, roomPerByte = 1 << 20, 64

// affords charges for n values of a type. Lengths that each fit in the data could otherwise nest.
func (c *codec) affords(n int, t reflect.Type) bool {
	if c.decoding {
		c.room -= n * int(t.Size())
		c.failed = c.failed || c.room < 0
	}
	return !c.failed
}

func (c *codec) number(n uint64) uint64 {
	if !c.decoding {
		c.data = binary.AppendUvarint(c.data, n)
		return n
	}
	n, size := binary.Uvarint(c.data)
	c.data, c.failed = c.data[max(size, 0):], c.failed || size <= 0
	return n
}

// length is never more than the bytes that are left, since every item takes one.
func (c *codec) length(n int) int {
	coded := c.number(uint64(n))
	if c.failed = c.failed || c.decoding && coded > uint64(len(c.data))+1; c.failed {
		return 0
	}
	return int(coded)
}

func (c *codec) bytes(text []byte) []byte {
	n := c.length(len(text))
	if !c.decoding {
		c.data = append(c.data, text...)
		return text
	}
	if n > len(c.data) {
		n, c.failed = 0, true
	}
	text, c.data = c.data[:n], c.data[n:]
	return text
}

func (c *codec) walk(v reflect.Value) {
	if !v.CanSet() {
		v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		n := uint64(0)
		if v.Bool() {
			n = 1
		}
		if n = c.number(n); c.decoding {
			v.SetBool(n == 1)
		}
	case v.CanInt():
		if n := c.number(uint64(v.Int())); c.decoding {
			v.SetInt(int64(n))
		}
	case v.CanUint():
		if n := c.number(v.Uint()); c.decoding {
			v.SetUint(n)
		}
	case v.CanFloat():
		// Round numbers end in zeros, which are then the bytes that a varint leaves out.
		if n := c.number(bits.ReverseBytes64(math.Float64bits(v.Float()))); c.decoding {
			v.SetFloat(math.Float64frombits(bits.ReverseBytes64(n)))
		}
	case kind == reflect.String:
		if text := c.bytes([]byte(v.String())); c.decoding {
			v.SetString(string(text))
		}
	case kind == reflect.Struct:
		c.fields(v)
	case kind == reflect.Array:
		c.items(v)
	default:
		c.walkReference(v)
	}
}

func (c *codec) fields(v reflect.Value) {
	p := planOf(v.Type())
	if !p.own {
		for _, i := range p.fields {
			c.walk(v.Field(i))
		}
		return
	}
	own := v.Addr().Interface().(selfCoding)
	data, _ := own.MarshalBinary()
	if data = c.bytes(data); c.decoding && own.UnmarshalBinary(data) != nil {
		c.failed = true
	}
}

func (c *codec) items(v reflect.Value) {
	for i := 0; i < v.Len() && !c.failed; i++ {
		c.walk(v.Index(i))
	}
}

// walkReference codes 0 for nil, and otherwise one more than the length.
func (c *codec) walkReference(v reflect.Value) {
	n := 0
	if !v.IsNil() {
		if n = 1; v.Kind() != reflect.Pointer {
			n += v.Len()
		}
	}
	if n = c.length(n) - 1; n < 0 || !c.affords(count(v, n), v.Type().Elem()) {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if c.decoding {
			v.Set(reflect.New(v.Type().Elem()))
		}
		c.walk(v.Elem())
	case reflect.Slice:
		if c.decoding {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		c.items(v)
	default:
		c.entries(v, n)
	}
}

// count is how many values a reference of some length leads to.
func count(v reflect.Value, length int) int {
	if v.Kind() == reflect.Pointer {
		return 1
	}
	return length
}

func (c *codec) entries(v reflect.Value, n int) {
	if c.decoding {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for existing := v.MapRange(); n > 0 && !c.failed; n-- {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if !c.decoding && existing.Next() {
			key.SetIterKey(existing)
			value.SetIterValue(existing)
		}
		c.walk(key)
		if c.walk(value); c.decoding {
			v.SetMapIndex(key, value)
		}
	}
}

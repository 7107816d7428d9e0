package main

import (
	"testing"

	"github.com/weft/weft/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m, main) }

package compat

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

const module = "github.com/weft/weft"

// publicPackages and the command are named by what follows the module's path.
var publicPackages = []string{"", "/collective", "/actors"}

const command = "/cmd/weft"

// reports gives the type of what each command prints with --json. It follows a type that is renamed.
var reports = map[string]struct{ pkg, name string }{
	"bench":            {command, "benchReport"},
	"bench-collective": {command, "collectiveReport"},
	"bench-matrix":     {command + "/internal/measure", "Matrix"},
	"devices":          {command, "offeredDevice"},
	"doctor":           {command, "diagnosis"},
	"env":              {"/internal/config", "Entry"},
	"inspect":          {command + "/internal/hang", "Report"},
}

// loadPackages returns a function that gives the types of one of the module's packages.
func loadPackages(t *testing.T) func(path string) *types.Package {
	// With the Makefile's flags, everything has been compiled already.
	list := exec.Command("go", "list", "-trimpath", "-buildmode=pie", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", module+command)
	list.Stderr = t.Output()
	exports := make(map[string]string)
	for line := range strings.Lines(string(must(list.Output()))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	files := token.NewFileSet()
	imports := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })

	// The command exports nothing, so its types come from its source. Errors about C do not touch them.
	var sources []*ast.File
	for _, name := range must(filepath.Glob("../.." + command + "/*.go")) {
		if !strings.HasSuffix(name, "_test.go") {
			sources = append(sources, must(parser.ParseFile(files, name, nil, 0)))
		}
	}
	checker := types.Config{Importer: imports, FakeImportC: true, IgnoreFuncBodies: true, Error: func(error) {}}
	program, _ := checker.Check(module+command, files, sources, nil)
	return func(path string) *types.Package {
		if path == command {
			return program
		}
		return must(imports.Import(module + path))
	}
}

func goAPI(load func(string) *types.Package) (lines []string) {
	for _, path := range publicPackages {
		pkg := load(path)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, fact := range factsOf(object) {
					lines = append(lines, fmt.Sprintf("go %s.%s%s", pkg.Name(), name, fact))
				}
			}
		}
	}
	return lines
}

func factsOf(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf(" const %s = %s", spell(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{" var " + spell(object.Type())}
	case *types.TypeName:
		return factsOfType(object.Type())
	default:
		return []string{" " + spell(object.Type())}
	}
}

// factsOfType gives each field and method a line, so that more may be added. An
// interface has one line for all its methods, since another would break its implementers.
func factsOfType(t types.Type) (facts []string) {
	header := " type"
	if named, ok := types.Unalias(t).(*types.Named); ok {
		header += spellTypeParameters(named.TypeParams())
	}
	if structure, ok := t.Underlying().(*types.Struct); ok {
		facts = append(facts, header+" struct")
		for field := range structure.Fields() {
			if field.Exported() {
				facts = append(facts, fmt.Sprintf(".%s field %s", field.Name(), spell(field.Type())))
			}
		}
	} else {
		facts = append(facts, header+" "+spell(t.Underlying()))
	}
	if types.Comparable(t) {
		facts = append(facts, " is comparable")
	}
	for receiver, set := range map[string]types.Type{"value": t, "pointer": types.NewPointer(t)} {
		for method := range types.NewMethodSet(set).Methods() {
			if method.Obj().Exported() {
				facts = append(facts, fmt.Sprintf(".%s %s method %s", method.Obj().Name(), receiver, spell(method.Type())))
			}
		}
	}
	return facts
}

// spell leaves out the names of a function's parameters, on which no caller depends.
func spell(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple) string {
		var each []string
		for v := range tuple.Variables() {
			each = append(each, spell(v.Type()))
		}
		return strings.Join(each, ", ")
	}
	parameters := list(signature.Params())
	if signature.Variadic() {
		parameters += "..."
	}
	return fmt.Sprintf("func%s(%s) (%s)", spellTypeParameters(signature.TypeParams()), parameters, list(signature.Results()))
}

func spellTypeParameters(parameters *types.TypeParamList) (text string) {
	for p := range parameters.TypeParams() {
		text += fmt.Sprintf("[%s %s]", p, spell(p.Constraint()))
	}
	return text
}

func jsonFields(t *testing.T, load func(string) *types.Package) (lines []string) {
	for name, report := range reports {
		object := load(report.pkg).Scope().Lookup(report.name)
		if object == nil {
			t.Fatalf("%s has no type %s; give its new name in reports", report.pkg, report.name)
		}
		lines = append(lines, jsonValues("json "+name+" ", object.Type())...)
	}
	return lines
}

// jsonValues lists the path and the kind of every value that encoding/json would write.
func jsonValues(path string, t types.Type) (lines []string) {
	for _, own := range []string{"MarshalJSON", "MarshalText"} {
		if types.NewMethodSet(t).Lookup(nil, own) != nil {
			return []string{path + " " + spell(t)}
		}
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return jsonValues(path, t.Elem())
	case *types.Map:
		return jsonValues(path+".*", t.Elem())
	case interface{ Elem() types.Type }:
		return jsonValues(path+"[]", t.Elem())
	case *types.Struct:
		for i := range t.NumFields() {
			field := t.Field(i)
			switch name, _, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get("json"), ","); {
			case name == "" && field.Embedded():
				lines = append(lines, jsonValues(path, field.Type())...)
			case name == "-" || !field.Exported():
			case name == "":
				lines = append(lines, jsonValues(path+"."+field.Name(), field.Type())...)
			default:
				lines = append(lines, jsonValues(path+"."+name, field.Type())...)
			}
		}
		return lines
	case *types.Basic:
		if t.Info()&types.IsInteger != 0 {
			return []string{path + " integer"}
		} else if t.Info()&types.IsFloat != 0 {
			return []string{path + " number"}
		}
	}
	return []string{path + " " + spell(t.Underlying())}
}

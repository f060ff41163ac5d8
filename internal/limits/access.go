package limits

// Access caps the work that grants do for one request.
type Access struct {
	RequireValues int `yaml:"require_values"` // combinations of $param values, each followed live
}

var defaultAccess = Access{RequireValues: 100}

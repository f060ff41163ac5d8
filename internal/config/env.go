package config

import (
	"reflect"
	"strings"

	"github.com/goccy/go-yaml"
)

// variable returns the name of the environment variable that overrides key.
func variable(key string) string {
	return "TIDEWIRE_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

// override applies the variables in environ that are set and not empty.
func (r *report) override(c *Config, environ []string) {
	byName := map[string]setting{}
	for _, s := range settings("", reflect.ValueOf(c).Elem()) {
		byName[variable(s.key)] = s
	}
	for _, entry := range environ {
		name, text, _ := strings.Cut(entry, "=")
		s, known := byName[name]
		switch {
		case text == "":
		case known:
			r.variables[s.key] = name
			r.assign(s.key, variableValue(text, s.value.Kind()), s.value)
		case strings.HasPrefix(name, variable("limits.")):
			// Other unknown names must pass: Kubernetes sets TIDEWIRE_PORT and
			// TIDEWIRE_REDIS_PORT for services with those names.
			r.mistakes = append(r.mistakes, mistake{text: name + ": there is no such limit; correct its name, or unset it"})
		}
	}
}

// variableValue returns the value that a file would hold in place of text.
func variableValue(text string, kind reflect.Kind) any {
	switch kind {
	case reflect.String:
		return text
	case reflect.Slice:
		var list []any
		for part := range strings.SplitSeq(text, ",") {
			list = append(list, strings.TrimSpace(part))
		}
		return list
	default:
		var value any
		if yaml.Unmarshal([]byte(text), &value) != nil {
			return text
		}
		return value
	}
}

"""One definition per op. `definition` says what one holds; `registry` finds every module here."""

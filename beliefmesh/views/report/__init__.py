"""Pages of HTML, each one offline file. Templates escape whatever they are given."""

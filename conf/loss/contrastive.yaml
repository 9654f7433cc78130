_target_: forgeloc.losses.Contrastive
margin: 2
squared: false
